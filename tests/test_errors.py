import pickle

import pytest

from forecast_recal.errors import Argument, InputError, RecalWarning


@pytest.mark.parametrize("kind", [InputError, RecalWarning])
def test_a_message_has_keywords_or_flags_and_keeps_them_on_its_way_from_a_worker(kind):
    sent = kind("The label 'pool=a' is odd. Give ", Argument.entry("where", "target", "flu hosp"), ".")
    message = pickle.loads(pickle.dumps(sent))
    assert message.args == ('The label \'pool=a\' is odd. Give where={"target": "flu hosp"}.',)
    assert message.with_flags() == "The label 'pool=a' is odd. Give --where 'target=flu hosp'."
