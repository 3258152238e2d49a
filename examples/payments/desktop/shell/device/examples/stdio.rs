//! The window's commands without the window, for the browser tests. Each line in is `{"command":…, …arguments}`, and
//! each line out `{"Ok":…}` or `{"Err":…}`.

use std::{env, error::Error, io};

use payments_device::{Call, Device, Result};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
enum Command {
    About,
    Request { call: Call },
    LoadUnsettled { account: String },
    StoreUnsettled { account: String, operation: Option<Value> },
}

async fn run(device: &Result<Device>, command: Command) -> Result<Value> {
    let device = device.as_ref()?;
    Ok(match command {
        Command::About => json!(device.about()),
        Command::Request { call } => json!(device.request(call).await?),
        Command::LoadUnsettled { account } => json!(device.load_unsettled(&account)?),
        Command::StoreUnsettled { account, operation } => json!(device.store_unsettled(&account, operation)?),
    })
}

fn main() -> std::result::Result<(), Box<dyn Error>> {
    let device = Device::start(env::args_os().skip(1));
    let runtime = tokio::runtime::Runtime::new()?;
    for line in io::stdin().lines() {
        println!("{}", json!(runtime.block_on(run(&device, serde_json::from_str(&line?)?))));
    }
    Ok(())
}
