// The public types that look inside a reply, and check a device.

/** A place in a model at which a value can be read. */
export type Stage =
  | "embed_out"
  | ("attn_input" | "post_input_norm" | "attn_normed" | "q_proj" | "k_proj" | "v_proj" | "q_rope" | "k_rope")
  | ("attn_scores" | "attn_out" | "o_proj" | "post_attn")
  | `linear_${"qkv_proj" | "z_proj" | "a_proj" | "b_proj" | "core_out"}`
  | ("ffn_normed" | "ffn_in" | "moe_route" | "ffn_gate" | "ffn_up" | "ffn_act" | "ffn_out" | "layer_out")
  | ("pre_final_norm" | "final_norm" | "logits" | "logits_final");

export type TraceCategory =
  "loader" | "kernels" | "logits" | "embed" | "attn" | "ffn" | "kv" | "sample" | "buffers" | "perf" | "energy";

/** What is left out is not limited: every layer, token, element and step is read. */
export interface Probe {
  stage: Stage;
  /** Labels its readings. */
  id?: string;
  layers?: readonly number[];
  /** Within the prompt, or one step of decode. Negative ones count from its end. */
  tokens?: readonly number[];
  /** The elements of each vector. With none, a reading still has its `rms` and `peak`. */
  dims?: readonly number[];
  maxDecodeSteps?: number;
}

/** Lines for the console. What is left out is not limited. */
export interface Trace {
  categories?: readonly TraceCategory[];
  layers?: readonly number[];
  maxDecodeSteps?: number;
}

/** One token in one layer. */
export interface ProbeReading {
  id: string | null;
  stage: Stage;
  layer: number | null;
  /** 0 for the prompt, and then the steps of decode. */
  step: number;
  /** Within that. */
  token: number;
  /** In the prompt and the reply together. */
  position: number;
  /** One for each of the probe's `dims`, or the whole vector. */
  values: Float32Array;
  /** The whole vector's length, root mean square and largest magnitude. */
  width: number;
  rms: number;
  peak: number;
  /** As Doppler prints it. */
  line: string;
}

/** Some runs of kernels, added up. */
export interface ProfileLine {
  phase: "prefill" | "decode";
  /** An op and its kernel, or a layer. */
  name: string;
  /** Why that kernel was chosen. */
  why: string;
  count: number;
  totalMs: number;
  minMs: number;
  maxMs: number;
  /** What they had to read and write. */
  bytes: number;
  bytesPerSecond: number | null;
}

export interface Profile {
  /** The prompt's first, and among those the slowest. */
  kernels: ProfileLine[];
  layers: ProfileLine[];
  /** Whether the GPU's own clock was used. */
  timestamps: boolean;
  /** The text of a file that Perfetto opens. */
  traceJson: string;
}

/** One op of the device beside the scalar oracle's, on the same inputs. */
export interface Check {
  ok: boolean;
  layer: number | null;
  stage: Stage | null;
  op: string;
  kernel: string;
  /** The tokens in the step. */
  rows: number;
  /** Relative, and the most that rounding explains. */
  error: number;
  bound: number;
}

export interface Verification {
  ok: boolean;
  firstFailure: Check | null;
  checks: Check[];
  /** How many hashes the model's files were found to match. */
  hashes: number;
  /** Text for a bug report. */
  report: string;
}

/** What a model makes of a text, beside a reference. Each figure is over all tokens of the text. */
export interface Comparison {
  /** The length of the text. */
  tokens: number;
  /** The mean relative L2 error of each layer's result, and of the logits. */
  layerErrors: number[];
  logitError: number;
  /** The mean and the largest Kullback-Leibler divergence of the next token from the reference's, in nats. */
  klDivergence: number;
  maxKlDivergence: number;
  /** The share of tokens after which both find the same one likeliest. */
  topTokenAgreement: number;
}

/** One value that a preset ends up with. */
export interface PresetValue {
  /** Such as `runtime.inference.sampling.topK`. */
  key: string;
  value: unknown;
  /** The URL, the path or the built-in preset that gave it. */
  source: string;
  /** If not, it only tunes Doppler's internals. */
  honoured: boolean;
}
