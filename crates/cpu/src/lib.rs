//! Internal to Blueshift: the CPU back end and the scalar oracle
