import pytest

from forecast_recal.core.spec import ModelSpec


def test_a_saved_spec_comes_back_whole_and_takes_no_default_for_a_missing_key():
    spec = ModelSpec(40, ("a", "b"), integer=True, bounds=(0, None))
    plain = spec.to_plain()
    assert ModelSpec.from_plain(plain) == spec
    del plain["integer"]
    with pytest.raises(KeyError, match="integer"):
        ModelSpec.from_plain(plain)
