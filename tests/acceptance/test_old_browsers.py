"""What can be checked of IE11 without IE11."""

import json
import re
import subprocess
from pathlib import Path

from tests.conftest import needs

ROOT = Path(__file__).parents[2]
PACKAGES = ROOT / "tests/node_modules"

# What IE11 supports in part, and how the stylesheet keeps to that part.
PARTIAL = {
    "flexbox": "no gap, and every flex-basis has a unit",
    "outline": "no outline-offset",
    "css-overflow": "one keyword, and never clip",
    "wordwrap": "written as word-wrap",
    "mdn-text-decoration-shorthand": "one keyword, as in CSS 2",
}
BEYOND_THAT_PART = (
    r"\bgap:|flex: *\d+ +\d+ +0 *;|outline-offset|overflow-wrap|overflow[-xy]*: *(clip|\w+ \w)"
    r"|text-decoration: *\w+ \S"
)
_DOIUSE = """
const found = [];
const check = require("doiuse")({
  browsers: ["ie 11"],
  onFeatureUsage: (usage) => found.push([usage.feature, usage.message]),
});
require("postcss")([check])
  .process(require("fs").readFileSync(0, "utf8"), { from: undefined })
  .then(() => console.log(JSON.stringify(found)));
"""


def unsupported(css):
    needs(PACKAGES / ".bin/doiuse")  # from `npm install --prefix tests`
    printed = subprocess.check_output(
        [needs("node"), "-e", _DOIUSE], input=css, text=True, cwd=PACKAGES.parent
    )
    return [message for feature, message in json.loads(printed) if feature not in PARTIAL]


def test_the_stylesheet_keeps_to_what_ie11_knows():
    css = "".join(path.read_text() for path in sorted(ROOT.glob("static/**/*.css")))
    assert css and unsupported(css) == []
    assert not re.search(BEYOND_THAT_PART, css)


def test_the_check_notices_what_ie11_lacks():
    assert len(unsupported("a { color: var(--ink) } b { position: sticky }")) == 2


def test_the_pages_use_no_html_that_ie11_lacks_and_no_script_that_it_would_run():
    lacking = r'<(details|dialog|template)\b|type="(date|time|color)|<(input|button)[^>]* form='
    templates = list(ROOT.glob("templates/**/*.html"))
    assert templates
    for template in templates:
        html = template.read_text()
        assert not re.search(lacking, html), template
        assert all('type="module"' in tag for tag in re.findall("<script[^>]*>", html)), template
