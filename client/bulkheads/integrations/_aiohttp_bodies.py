"""At a malformed chunk, aiohttp closes the connection but leaves the reader waiting, with its permit."""

from aiohttp import ClientPayloadError, ClientResponse
from aiohttp.http import HttpProcessingError


def notice_malformed_body(response: ClientResponse) -> None:
    """Pass such an error on to the body, until the response gives its connection back."""
    connection, body = response.connection, response.content
    if connection is None or (protocol := connection.protocol) is None:
        return
    fail_connection = protocol.set_exception

    def fail_body() -> None:
        if not (body.is_eof() or body.exception()):
            body.set_exception(ClientPayloadError("the response's body is malformed"))

    def fail_both(error: BaseException, *cause: BaseException) -> None:
        fail_connection(error, *cause)
        if isinstance(error, HttpProcessingError):
            fail_body()

    if protocol.exception():
        fail_body()
    vars(protocol)["set_exception"] = fail_both
    connection.add_callback(lambda: vars(protocol).pop("set_exception", None))
