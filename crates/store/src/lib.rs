//! Internal to Blueshift: model folders, Hub downloads and the cache
