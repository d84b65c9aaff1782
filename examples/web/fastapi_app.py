"""Limits reports across all pods, and for each tenant: uvicorn --app-dir examples/web fastapi_app:app"""

import asyncio

from fastapi import Depends, FastAPI
from fastapi.responses import StreamingResponse

from bulkheads.integrations.fastapi import limit

app = FastAPI()
per_tenant = limit("reports", key=lambda request: request.headers.get("x-tenant", "anonymous"), timeout=5)


@app.get("/healthz")
async def health():
    return "ok"


@app.get("/report", dependencies=[Depends(per_tenant)])
async def report():
    async def rows():
        for number in range(5):
            await asyncio.sleep(0.1)
            yield f"row {number}\n"

    return StreamingResponse(rows(), media_type="text/plain")
