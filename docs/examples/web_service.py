"""A web service that answers with a set of classes, and takes the true class later.

cpmonitor run web_service.yaml
uvicorn web_service:app
"""

import contextlib
import math
import os

from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from cpmonitor import AsyncClient

client = AsyncClient(os.environ.get("CPMONITOR_ADDRESS", "tcp://127.0.0.1:5556"), timeout_s=1)


def model(amount):
    """The probabilities of `ok` and `fraud`. Yours goes here."""
    fraud = math.tanh(abs(amount) / 1000)
    return [1 - fraud, fraud]


async def predict(request):
    payment = await request.json()
    decision = await client.decide_one({"id": request.path_params["id"], "probs": model(payment["amount"])})
    return JSONResponse({"status": decision["status"], "set": decision["set"]})


async def label(request):
    outcome = await request.json()
    await client.label(request.path_params["id"], outcome["label"])
    return Response(status_code=204)


async def daemon_is_away(request, error):
    return JSONResponse({"error": "no decision in time"}, status_code=503)


@contextlib.asynccontextmanager
async def lifespan(app):
    async with client:
        yield


app = Starlette(
    routes=[Route("/payments/{id}", predict, methods=["POST"]), Route("/payments/{id}/label", label, methods=["POST"])],
    exception_handlers={TimeoutError: daemon_is_away},
    lifespan=lifespan,
)
