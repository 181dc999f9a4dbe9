"""Instructions and replies as the content of Flower messages."""

from flwr.app import ConfigRecord, Message, RecordDict

_RECORD = "fedmore"


def wrap(json: str, token: str) -> RecordDict:
    # The SuperLink stores equal content once and can drop it while another message still needs
    # it. With its token, no two messages have equal content.
    return RecordDict({_RECORD: ConfigRecord({"json": json, "token": token})})


def unwrap(message: Message) -> str:
    """The JSON in a message. Raises ValueError if it has none."""
    record = message.content.config_records.get(_RECORD)
    if record is None or not isinstance(json := record.get("json"), str):
        raise ValueError("The message is not one of fedmore's.")
    return json
