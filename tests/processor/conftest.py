from tests.support.processor import start_processor

__all__ = ["start_processor"]
