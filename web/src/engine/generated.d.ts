// The build supplies these, one for each variant of the wasm module.
declare module "bindings:*" {
  const create: import("./bindings.js").CreateBindings;
  export default create;
}
