"""What each site has last said that it offers."""

from sqlalchemy import select

from coordinator.store.database import Database
from coordinator.store.schema import OfferRow
from fedmore.protocol.offers import OFFERS, Offers


def record_offers(database: Database, site: str, offers: Offers) -> None:
    with database.writing() as session:
        session.merge(OfferRow(site=site, offers=OFFERS.dump_python(offers, mode="json")))


def recorded_offers(database: Database) -> dict[str, Offers]:
    with database.reading() as session:
        rows = session.scalars(select(OfferRow))
        return {row.site: OFFERS.validate_python(row.offers) for row in rows}
