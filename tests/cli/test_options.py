import re

import pytest

from forecast_recal.cli import main


@pytest.mark.parametrize("name", [name for name in main.commands if name != "demo"])
def test_the_help_gives_each_option_once_under_short_headings_with_the_main_ones_first(run, name):
    _, *sections = re.split(r"\n\n(?=[A-Z].*:\n)", run(f"{name} --help").stdout)
    listed = [re.findall(r"^  (?:-\w, )?(--[\w-]+)", section, re.MULTILINE) for section in sections]
    flags = [each.opts[-1] for each in main.commands[name].params if each.param_type_name == "option"]
    assert [flag for own in listed for flag in own] == [*flags, "--help"]
    assert sections[0].startswith("Main options:")
    assert max(map(len, listed)) <= 8
