"""Cells that stay text when a spreadsheet opens them."""


def for_spreadsheet(value: object) -> object:
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
