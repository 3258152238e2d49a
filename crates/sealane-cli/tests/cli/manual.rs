//! The manual's examples, run as they are written.

use crate::support::Sandbox;
use crate::support::servers::free_port;

fn first_block(page: &str, language: &str) -> String {
    let text = std::fs::read_to_string(format!("{}/../../{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    text.split(&format!("```{language}\n")).nth(1).unwrap().split("```").next().unwrap().into()
}

#[test]
fn the_readme_seals_an_api_behind_nginx() {
    let on_free_port = |script: String, port: &&str| script.replace(port, &free_port().to_string());
    let (sandbox, script) =
        (Sandbox::new(), ["8000", "8080", "8081", "8443"].iter().fold(first_block("README.md", "sh"), on_free_port));
    sandbox.write("script", script);
    let shown = sandbox.ok("timeout 120 bash script");
    assert!(shown.contains("card 4111111111111111\n"), "{shown}");
    assert!(!sandbox.text("access.log").contains("secret"));
}

#[test]
fn the_example_config_passes_its_check() {
    let sandbox = Sandbox::with_keys();
    sandbox.write("gateway.toml", first_block("docs/configuration.md", "toml"));
    assert_eq!(sandbox.ok("sealane gateway --config gateway.toml --check").lines().count(), 3);
}
