// The public types that say where a model's parts are, and how much memory they take.

/** Bytes on the GPU or on the CPU, by what they are for. */
export interface MemoryUse {
  /** Weights that stay. */
  weights: number;
  /** The cache of experts that come and go. */
  experts: number;
  /** Attention's keys and values, and recurrent state. */
  cache: number;
  /** Activations, and copies on their way to a GPU. A budget does not cover them, and a plan leaves them out. */
  working: number;
  /** All at one time. Among peaks it can be less than their sum. */
  total: number;
}

/** Where a model's parts go. */
export interface MemoryPlan {
  /** Such as "the embedding on the CPU, the rest on the GPU". */
  summary: string;
  /** Whether the device holds all of the model at once, and so runs it at full speed. */
  whole: boolean;
  /** What the device may hold in weights and caches, if a bound is known. */
  budgetBytes: number | null;
  contextLength: number;
  /** The last layers are the GPU's. */
  gpuLayers: number;
  cpuLayers: number;
  embedding: "gpu" | "cpu";
  head: "gpu" | "cpu";
  /** How many experts of each layer the device holds at a time, if that is not all of them. */
  cachedExperts: number | null;
  /** What each side holds when one text fills the context. */
  gpu: MemoryUse;
  cpu: MemoryUse;
}

/** What a model holds. A peak is the most since loading began. */
export interface MemoryReport {
  gpu: { current: MemoryUse; peak: MemoryUse };
  cpu: { current: MemoryUse; peak: MemoryUse };
  /** How often an expert was in the cache when needed, had to be loaded, and made way for another. */
  experts: { hits: number; misses: number; evictions: number };
}

/** What a model held at one moment of its loading. */
export interface MemorySample {
  /** Since the engine began to load it, which is after the download. */
  timeMs: number;
  mark: "start" | "planned" | "weights" | "ready";
  /** How much of the weights had been loaded. */
  loadedBytes: number;
  gpu: MemoryUse;
  cpu: MemoryUse;
}
