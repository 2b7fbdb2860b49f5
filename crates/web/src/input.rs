//! A request as it arrives: JSON, and beside it the pictures, which the host has decoded.

use blueshift::Picture;
use wasm_bindgen::prelude::*;

use crate::Result;

#[wasm_bindgen]
extern "C" {
    pub type Input;
    #[wasm_bindgen(method, getter)]
    pub fn json(this: &Input) -> String;
    #[wasm_bindgen(method, getter, js_name = pictures)]
    fn all_pixels(this: &Input) -> Vec<Rgba>;

    type Rgba;
    #[wasm_bindgen(method, getter)]
    fn width(this: &Rgba) -> u32;
    #[wasm_bindgen(method, getter)]
    fn height(this: &Rgba) -> u32;
    #[wasm_bindgen(method, getter)]
    fn data(this: &Rgba) -> Vec<u8>;
}

impl Input {
    pub fn pictures(&self) -> Result<Vec<Picture>> {
        self.all_pixels().iter().map(|rgba| Ok(Picture::from_rgba(rgba.width(), rgba.height(), rgba.data())?)).collect()
    }
}
