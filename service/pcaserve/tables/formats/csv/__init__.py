"""CSV and TSV: dialect and layout detection, and two parsers that give the same result."""
