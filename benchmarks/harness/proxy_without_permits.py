"""The `bulkheads` command, with a proxy whose permits do nothing."""

from bulkheads.cli import main
from bulkheads.integrations._outgoing import RequestLimiter


class NoPermit:
    lost = False

    async def take_async(self):
        pass

    async def release_async(self):
        pass

    def note_response(self, status, headers):
        pass


if __name__ == "__main__":
    RequestLimiter.permit_for = lambda self, request: NoPermit()
    main()
