//! Internal to Blueshift: the model graph, the step and the back-end trait
