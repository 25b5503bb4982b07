//! `sealift sign`.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use sealift_image::signature::{self, PrivateKey};
use sealift_image::{Context, Error, Reference, Result};
use secrecy::{ExposeSecret, SecretString};

use crate::app::App;
use crate::ui::prompt;

#[derive(clap::Args)]
#[command(after_help = "Enter the key's password at the prompt, or set the environment variable \
    COSIGN_PASSWORD. The signature is kept in the local store, and `push` and `save` include \
    it.\n\nExamples:\n  \
    sealift sign --generate-key --key cosign.key\n  sealift sign shop:v1 --key cosign.key")]
pub(crate) struct Args {
    /// The images to sign
    #[arg(required_unless_present = "generate_key", value_name = "IMAGE")]
    images: Vec<Reference>,
    /// The private key
    #[arg(long, value_name = "FILE", default_value = "cosign.key")]
    key: PathBuf,
    /// Generate the private key first, and a .pub file with its public key
    #[arg(long)]
    generate_key: bool,
}

pub(super) fn run(args: Args, app: &App) -> Result<()> {
    let store = app.store()?;
    let roots = args.images.iter().map(|name| store.resolve(name)).collect::<Result<Vec<_>>>()?;
    let mut text = String::new();
    let key = if args.generate_key {
        let public = args.key.with_extension("pub");
        text = format!("Wrote {} and {}\n", args.key.display(), public.display());
        generate(&args.key, &public)?
    } else {
        if !args.key.exists() {
            return Err(Error::input(format!("there is no key {}", args.key.display()))
                .with_help("name one with --key, or make one with --generate-key"));
        }
        PrivateKey::read(&args.key, || password("Password of the key"))?
    };
    let mut signed = Vec::new();
    for (name, root) in args.images.iter().zip(&roots) {
        signature::sign(&store, name, root, &key).with_context(|| format!("cannot sign {name}"))?;
        text += &format!("Signed {name} ({})\n", root.digest);
        signed.push(serde_json::json!({ "name": name.to_string(), "digest": root.digest }));
    }
    app.show(&serde_json::json!({ "key": key.public().fingerprint(), "signed": signed }), || text)
}

fn generate(private: &Path, public: &Path) -> Result<PrivateKey> {
    if private == public {
        return Err(Error::input("--key names the private key, which cannot end in .pub"));
    }
    if let Some(taken) = [private, public].into_iter().find(|path| path.exists()) {
        return Err(Error::input(format!(
            "{} exists, and a key is never replaced",
            taken.display()
        )));
    }
    let chosen = password("Password for the new key")?;
    if chosen.expose_secret() != password("The same again")?.expose_secret() {
        return Err(Error::input("the two passwords differ"));
    }
    let key = PrivateKey::generate()?;
    for (path, mode, pem) in
        [(private, 0o600, key.to_encrypted_pem(&chosen)?), (public, 0o644, key.public().to_pem())]
    {
        let file = File::options().write(true).create_new(true).mode(mode).open(path);
        file.and_then(|mut file| file.write_all(pem.as_bytes()).and_then(|()| file.sync_all()))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(key)
}

fn password(question: &str) -> Result<SecretString> {
    match std::env::var("COSIGN_PASSWORD").inspect(|it| sealift_image::report::conceal(it)) {
        Ok(password) => Ok(password.into()),
        Err(_) => prompt::secret(question, "set COSIGN_PASSWORD"),
    }
}
