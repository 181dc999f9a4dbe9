"""CSV files and Excel workbooks, as people and spreadsheets save them. They are held by column."""

from tasks.intake.tables.reading import NoHeaderError, read_table
from tasks.intake.tables.table import Row, Table

__all__ = ["NoHeaderError", "Row", "Table", "read_table"]
