// The public types. Objects that the package returns may gain fields, and unions may gain members.

export type * from "./embeddings.js";
export type * from "./inspecting.js";
export type * from "./loading.js";
export type * from "./memory.js";
export type * from "./model.js";
export type * from "./openai.js";
export type * from "./prompts.js";
export type * from "./replies.js";
export type * from "./sequences.js";
export type * from "./sources.js";
