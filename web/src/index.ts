// The package's entry. Importing it does nothing: all work starts in a call.

export { BlueshiftError, type ApiError, type ErrorCode } from "./errors.js";
export { inspect, load, pullModel, verify } from "./loading.js";
export { listModels, removeModel, storageUsage } from "./storage/index.js";
export { listSnapshots, removeSnapshot } from "./storage/snapshots.js";
export type * from "./types/index.js";
