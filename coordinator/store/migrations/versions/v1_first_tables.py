"""Create the first tables."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "certificates",
        sa.Column("serial", sa.String, primary_key=True),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("role", sa.String, nullable=False),
        sa.Column("is_invitation", sa.Boolean, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.Column("ended", sa.String),
    )
    op.create_table(
        "jobs",
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("name", sa.String, nullable=False, unique=True),
        sa.Column("settings", sa.JSON, nullable=False),
        sa.Column("submitted_by", sa.String, nullable=False),
        sa.Column("submitted_at", sa.Double, nullable=False),
        sa.Column("state", sa.String, nullable=False),
        sa.Column("detail", sa.String, nullable=False),
        sa.Column("key_fingerprint", sa.String),
        sa.Column("synthetic", sa.Boolean, nullable=False),
        sa.Column("test", sa.JSON),
        sa.Column("repeated_round", sa.Integer, nullable=False),
        sa.Column("repeats", sa.Integer, nullable=False),
    )
    op.create_table(
        "rounds",
        sa.Column("job", sa.String, sa.ForeignKey("jobs.name"), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("identity", sa.String, nullable=False),
        sa.Column("word_count", sa.Integer, nullable=False),
        sa.Column("sites", sa.JSON, nullable=False),
        sa.Column("left_out", sa.JSON, nullable=False),
        sa.Column("upload_bytes", sa.Integer, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("closed_at", sa.Double),
        sa.Column("verified", sa.Boolean, nullable=False),
        sa.Column("kept", sa.Boolean, nullable=False),
        sa.Column("validation", sa.JSON),
    )
    op.create_table(
        "totals",
        sa.Column("job", sa.String, primary_key=True),
        sa.Column("round", sa.Integer, primary_key=True),
        sa.Column("split", sa.String, primary_key=True),
        sa.Column("site", sa.String, primary_key=True),
        sa.Column("totals", sa.JSON, nullable=False),
        sa.ForeignKeyConstraint(
            ["job", "round"], ["rounds.job", "rounds.number"], ondelete="CASCADE"
        ),
    )
