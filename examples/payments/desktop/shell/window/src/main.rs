//! The window, and the four commands that its page may call.

use payments_device::{About, Call, Device, Reply, Result};
use serde_json::Value;
use tauri::{State, WebviewUrl, WebviewWindowBuilder};

/// A device that could not start answers every command with the reason, which the page shows.
type Started<'a> = State<'a, Result<Device>>;

#[tauri::command]
fn about(device: Started) -> Result<About> {
    Ok(device.as_ref()?.about())
}

#[tauri::command]
async fn request(device: Started<'_>, call: Call) -> Result<Reply> {
    device.as_ref()?.request(call).await
}

#[tauri::command(async)]
fn load_unsettled(device: Started, account: String) -> Result<Option<Value>> {
    device.as_ref()?.load_unsettled(&account)
}

#[tauri::command(async)]
fn store_unsettled(device: Started, account: String, operation: Option<Value>) -> Result<()> {
    device.as_ref()?.store_unsettled(&account, operation)
}

fn main() -> tauri::Result<()> {
    let device = Device::start(std::env::args_os().skip(1)).inspect_err(|reason| eprintln!("{reason}"));
    tauri::Builder::default()
        .manage(device)
        .invoke_handler(tauri::generate_handler![about, request, load_unsettled, store_unsettled])
        .setup(|app| {
            WebviewWindowBuilder::new(app, "main", WebviewUrl::default())
                .title("Sealane Pay")
                .inner_size(1280.0, 800.0)
                .min_inner_size(400.0, 520.0)
                .incognito(true)
                .on_navigation(|url| url.scheme() == "tauri")
                .build()?;
            Ok(())
        })
        .run(tauri::generate_context!())
}
