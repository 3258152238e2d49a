use tauri_build::{AppManifest, Attributes};

fn main() {
    // Once listed, a command is denied to any window whose capability does not allow it.
    let commands = AppManifest::new().commands(&["about", "request", "load_unsettled", "store_unsettled"]);
    tauri_build::try_build(Attributes::new().app_manifest(commands)).expect("Tauri's configuration is valid");
}
