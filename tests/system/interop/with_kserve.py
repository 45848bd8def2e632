"""Run inference with KServe's REST client, and print the results as JSON."""

import asyncio
import json
import sys

import httpx
import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig

inputs = json.load(sys.stdin)
url, name, rows = inputs["url"], inputs["name"], np.array(inputs["rows"])
headers = {"Authorization": f"Bearer {inputs['key']}"}


async def run_inference(client, model, is_binary):
    input_tensor, response_headers = InferInput("rows", list(rows.shape), "FP64"), {}
    input_tensor.set_data_from_numpy(rows, is_binary)
    request = InferRequest(model, [input_tensor], parameters={"binary_data_output": is_binary})
    result = await client.infer(url, request, model, dict(headers), response_headers)
    was_binary = "inference-header-content-length" in response_headers
    return {"was_binary": was_binary} | {output.name: output.as_numpy().tolist() for output in result.outputs}


async def main():
    async with InferenceRESTClient(RESTConfig(protocol="v2")) as client:
        models = (f"{name}/versions/3", f"{name}@3")
        results = {
            "responses": [
                await run_inference(client, model, is_binary) for model in models for is_binary in (False, True)
            ],
            "ready": {
                "live": await client.is_server_live(url),
                "server": await client.is_server_ready(url),
                "model": await client.is_model_ready(url, f"{name}@3", headers),
                "absent model": await client.is_model_ready(url, f"{name}@9", headers),
            },
        }
        try:
            await run_inference(client, f"{name}@9", False)
        except httpx.HTTPStatusError as error:
            results["error"] = str(error)
    print(json.dumps(results))


asyncio.run(main())
