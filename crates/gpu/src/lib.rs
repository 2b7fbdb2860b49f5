//! Internal to Blueshift: the wgpu back end
