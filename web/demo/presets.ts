// The suggested models: ungated, and in families and weight types that the engine runs. The first is the default.

export const PRESETS = [
  { id: "HuggingFaceTB/SmolLM2-135M-Instruct", name: "SmolLM2 135M", size: "270 MB", note: "Quick on any device" },
  { id: "LiquidAI/LFM2-350M-GGUF:Q4_K_M", name: "LFM2 350M", size: "230 MB", note: "Made for phones" },
  { id: "ggml-org/gemma-3-1b-it-GGUF:Q4_K_M", name: "Gemma 3 1B", size: "810 MB", note: "Best with a GPU" },
  { id: "bartowski/Llama-3.2-1B-Instruct-GGUF:Q4_K_M", name: "Llama 3.2 1B", size: "810 MB", note: "Best with a GPU" },
] as const;
