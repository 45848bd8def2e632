// Fit and score with types generated from the OpenAPI document, and print the results as JSON.
import { readFileSync } from "node:fs";
import createClient from "openapi-fetch";
import type { paths } from "./api.js";

type Inputs = { url: string; key: string; name: string; columns: string[]; training: number[][]; rows: number[][] };
const { url, key, name, columns, training, rows }: Inputs = JSON.parse(readFileSync(0, "utf8"));
const client = createClient<paths>({ baseUrl: url, headers: { Authorization: `Bearer ${key}` } });

const { data: document } = await client.POST("/v1/models/{model}/fit", {
  params: { path: { model: name }, query: { n_components: 2, features: columns } },
  body: { columns, rows: training },
});
if (!document || !("explained_variance" in document)) throw new Error("The fit returned no version");

const params = { path: { model: `${name}@${document.version}` } };
const { data: scores } = await client.POST("/v1/models/{model}/transform", { params, body: { rows } });
const { data: anomalyScores } = await client.POST("/v1/models/{model}/anomaly-score", { params, body: { rows } });
const { data: tensors } = await client.POST("/v2/models/{model}/infer", {
  params,
  body: { inputs: [{ name: "rows", datatype: "FP64", shape: [rows.length, columns.length], data: rows.flat() }] },
});
const { error } = await client.GET("/v1/models/{model}", { params: { path: { model: `${name}@9` } } });

function rejectInvalidMethodAtCompileTime() {
  // @ts-expect-error: method is an enum
  client.POST("/v1/models/{model}/fit", { params: { path: { model: name }, query: { method: "unknown" } } });
}

console.log(
  JSON.stringify({
    variance: document.explained_variance,
    scores: typeof scores === "object" && "rows" in scores && scores.rows,
    errors: typeof anomalyScores === "object" && "is_anomaly" in anomalyScores && anomalyScores.reconstruction_error,
    tensor: typeof tensors === "object" && tensors.outputs[0].data,
    code: error?.code,
  }),
);
