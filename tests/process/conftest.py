from tests.sandbox.conftest import box, user  # noqa: F401
