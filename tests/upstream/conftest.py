from tests.support.ledger import office  # noqa: F401
