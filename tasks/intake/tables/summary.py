"""What `data check` shows of a column, so that a wrong unit or a code is seen."""

from tasks.catalogue import ColumnSummary
from tasks.intake.tables.cohort import Column


def summarise(column: Column, is_category: bool) -> ColumnSummary:
    has_range = len(column.numbers) and column.is_numeric and not is_category
    return ColumnSummary(
        name=column.name,
        missing_share=1 - column.filled / max(len(column.codes), 1),
        values=column.distinct,
        lowest=float(column.numbers[0]) if has_range else None,
        highest=float(column.numbers[-1]) if has_range else None,
    )
