//! Tests of the real binary. They form one program, which is linked once.

mod file_outputs;
mod files;
mod key_commands;
mod key_formats;
mod refusals;
mod support;
mod transparency;
