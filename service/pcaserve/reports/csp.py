"""Content Security Policies. If user text were ever rendered as markup, it could neither run nor load anything."""

from base64 import b64encode
from hashlib import sha256
from pathlib import Path

REPORT_STYLE = (Path(__file__).parent / "templates" / "report.css").read_text(encoding="utf-8")

_REPORT_STYLE_HASH = f"'sha256-{b64encode(sha256(REPORT_STYLE.encode()).digest()).decode()}'"
_DENY_ALL = "default-src 'none'; base-uri 'none'; form-action 'none'"

REPORT_POLICY = f"{_DENY_ALL}; style-src {_REPORT_STYLE_HASH}; img-src data:"
# The pages show the report in a frame, which inherits their policy.
PAGES_POLICY = (
    f"{_DENY_ALL}; style-src 'self' {_REPORT_STYLE_HASH}; img-src 'self' data:; script-src 'self'; connect-src 'self'; "
    "frame-ancestors 'none'"
)
