//! Compiles `proto/` with protox, so that a build needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

/// Gives each enum value the name that REST, webhooks and the command line use, such as `post-dossier`.
const ENUM_NAMES: &str = r#"#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)] #[strum(serialize_all = "kebab-case")]"#;

fn main() -> Result<(), Box<dyn Error>> {
    // `sqlx::migrate!` embeds the migrations but cannot see a new file by itself.
    println!("cargo:rerun-if-changed=migrations");
    println!("cargo:rerun-if-changed=proto");

    let mut files = fs::read_dir("proto/opcorelay/v1")?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>, std::io::Error>>()?;
    files.sort();
    let descriptors = protox::compile(files, ["proto"])?;
    fs::write(
        PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"),
        prost::Message::encode_to_vec(&descriptors),
    )?;
    let mut builder = tonic_prost_build::configure().bytes(".opcorelay.v1.File.content");
    for file in &descriptors.file {
        for enumeration in &file.enum_type {
            builder =
                builder.enum_attribute(format!(".{}.{}", file.package(), enumeration.name()), ENUM_NAMES);
        }
    }
    builder.compile_fds(descriptors)?;
    Ok(())
}
