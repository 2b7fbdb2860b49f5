//! Makes the values that JavaScript gets.

use std::time::Duration;

use serde_json::Value;
use wasm_bindgen::prelude::*;

pub fn to_js(value: &Value) -> JsValue {
    js_sys::JSON::parse(&value.to_string()).unwrap_throw()
}

/// Less code than `json!` makes.
pub fn object(fields: Vec<(&str, Value)>) -> Value {
    fields.into_iter().collect()
}

/// Adds a field that JSON cannot hold, such as a typed array or a NaN.
pub fn with(object: JsValue, name: &str, value: &JsValue) -> JsValue {
    _ = js_sys::Reflect::set(&object, &name.into(), value);
    object
}

pub fn ms(time: Duration) -> Value {
    (time.as_secs_f64() * 1e3).into()
}
