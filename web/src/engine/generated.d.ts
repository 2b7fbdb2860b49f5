// The build supplies these, one for each wasm module.

declare module "bindings:grammar" {
  const create: import("./bindings.js").CreateBindings<import("./bindings.js").GrammarBindings>;
  export default create;
}

declare module "bindings:*" {
  const create: import("./bindings.js").CreateBindings<import("./bindings.js").Bindings>;
  export default create;
}
