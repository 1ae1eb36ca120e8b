"""What each record is and whom it belongs to, from its attributes title, citation and source."""

import re

from records import command_line, on_each
from tables import show

FILES_OF_A_COMMIT = re.compile(r"(@[0-9a-f]+):(?:\(.*?\)|[^;])*")  # as in repository@1a2b3c:data.csv (remark)


def credit(record):
    title, citation, source = (str(record.stated.get(key, "")) for key in ("title", "citation", "source"))
    short_title = title.partition(", ")[0]
    short_source = FILES_OF_A_COMMIT.sub(r"\1", source)
    return {"What": short_title, "Credit": ". ".join(filter(None, [citation, short_source]))}


if __name__ == "__main__":
    options = command_line(__doc__).parse_args()
    show("Sources", on_each(credit, options), options.page)
