"""Add the best round, contributors, later evaluations and cross-site results."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    for column in (
        sa.Column("evaluation", sa.JSON),
        sa.Column("contributors", sa.JSON),
        sa.Column("intervals", sa.JSON),
        sa.Column("best_round", sa.Integer),
        sa.Column("tested_round", sa.Integer),
    ):
        op.add_column("jobs", column)
    op.execute(
        "UPDATE jobs SET tested_round = (SELECT max(number) FROM rounds WHERE job = jobs.name) "
        "WHERE state = 'finished'"
    )
    op.execute(
        "UPDATE jobs SET best_round = (SELECT number FROM rounds WHERE job = jobs.name AND kept "
        "AND validation IS NOT NULL ORDER BY json_extract(validation, '$.loss'), number LIMIT 1)"
    )
    op.create_table(
        "results",
        sa.Column("job", sa.String, sa.ForeignKey("jobs.name"), primary_key=True),
        sa.Column("model", sa.String, primary_key=True),
        sa.Column("site", sa.String, primary_key=True),
        sa.Column("totals", sa.JSON),
        sa.Column("reason", sa.String, nullable=False),
    )
