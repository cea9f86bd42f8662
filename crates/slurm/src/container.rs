//! The options that ask for a container: Slurm's own, and those of the pyxis plug-in.

use bstr::{BString, ByteSlice};
use muster_model::{Container, Image, Mount};

use crate::values::Parsed;

/// A name has to fit in that of a file.
const MAX_NAME_BYTES: usize = 200;
/// These ask for what every mount is anyway.
const IDLE_FLAGS: [&str; 9] = [
    "rw",
    "bind",
    "rbind",
    "private",
    "rprivate",
    "nosuid",
    "x-create=auto",
    "x-create=dir",
    "x-create=file",
];

fn is_plain(name: &str, signs: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
}

/// A path, or `[docker://][USER@][REGISTRY#]IMAGE[:TAG]`.
pub fn image(text: &[u8]) -> Parsed<Image> {
    let is_path = ["/", "./", "../"].iter().any(|start| text.starts_with_str(start))
        || [".sqsh", ".squashfs", ".sif"].iter().any(|end| text.ends_with_str(end));
    if is_path {
        return Ok(Image::Path(text.into()));
    }
    let text = text.to_str_lossy();
    let name = text.strip_prefix("docker://").unwrap_or(&text);
    // The user's own login to the registry says who they are.
    let name = match name.split_once('@') {
        Some((_, rest)) if !rest.starts_with("sha256:") => rest,
        _ => name,
    };
    let name = name.replacen('#', "/", 1);
    if !is_plain(&name, "._-/:@") || name.contains("//") {
        return Err("write [REGISTRY#]IMAGE[:TAG], or a path that starts with / or ./".into());
    }
    Ok(Image::Registry(name))
}

pub(crate) fn name(text: &str) -> Parsed<String> {
    match is_plain(text, "._-") {
        true => Ok(text.into()),
        false => Err("write letters, digits, dots, dashes and underscores".into()),
    }
}

/// `SOURCE[:TARGET[:FLAG+FLAG]],...`
pub fn mounts(text: &[u8]) -> Parsed<Vec<Mount>> {
    let mount = |item: &[u8]| {
        let mut parts = item.splitn_str(3, ":");
        let source = parts.next().unwrap_or_default();
        let target = parts.next().unwrap_or(source);
        if source.is_empty() || !target.starts_with(b"/") || target.split_str("/").any(|part| part == b"..") {
            return Err(format!(
                "{:?} is not SOURCE:TARGET, with a full path as its target",
                item.as_bstr()
            ));
        }
        let flags = parts.next().unwrap_or_default().to_str_lossy();
        let flags = Vec::from_iter(flags.split_terminator('+'));
        if let Some(flag) = flags.iter().find(|&&flag| flag != "ro" && !IDLE_FLAGS.contains(&flag)) {
            return Err(format!("a mount cannot be {flag:?}; write ro or rw"));
        }
        Ok(Mount {
            source: source.into(),
            target: target.into(),
            is_read_only: flags.contains(&"ro"),
        })
    };
    text.split_str(",").filter(|item| !item.is_empty()).map(mount).collect()
}

/// Checks the options together, and gives every path on the host in full.
pub(crate) fn settle(asked: &Container, work_dir: &[u8]) -> Parsed<Container> {
    let mut container = asked.clone();
    let bare = Container {
        image: asked.image.clone(),
        ..Container::default()
    };
    match &asked.image {
        None if asked.name.is_none() => {
            return Err("the --container options need --container-image or --container-name".into());
        }
        Some(Image::Bundle(_)) if *asked != bare => {
            return Err("--container runs a bundle as its config.json says; drop the other --container options".into());
        }
        _ => {}
    }
    let image = match &mut container.image {
        Some(Image::Path(path) | Image::Bundle(path)) => Some(path),
        _ => None,
    };
    let sources = container.mounts.iter_mut().map(|mount| &mut mount.source);
    for path in sources
        .chain(image)
        .chain(&mut container.save_to)
        .filter(|path| !path.starts_with(b"/"))
    {
        *path = BString::from(bstr::join("/", [work_dir, path.strip_prefix(b"./").unwrap_or(path)]));
    }
    Ok(container)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_image_is_named_as_published_recipes_do() {
        for (typed, meant) in [
            ("ubuntu:22.04", "ubuntu:22.04"),
            ("nvcr.io#nvidia/pytorch:24.01-py3", "nvcr.io/nvidia/pytorch:24.01-py3"),
            ("docker://$oauthtoken@nvcr.io#nvidia/nemo", "nvcr.io/nvidia/nemo"),
            ("host:5000#box@sha256:ab", "host:5000/box@sha256:ab"),
        ] {
            assert_eq!(image(typed.as_bytes()), Ok(Image::Registry(meant.into())));
        }
        assert_eq!(image(b"nemo+24.sqsh"), Ok(Image::Path("nemo+24.sqsh".into())));
        assert!(image(b"--nv").is_err() && image(b"dockerd://local").is_err());
    }

    proptest! {
        #[test]
        fn a_mounts_target_stays_within_the_container(text in "[a/.:,+ro]{0,16}") {
            for mount in mounts(text.as_bytes()).unwrap_or_default() {
                let target = mount.target.to_string() + "/";
                prop_assert!(target.starts_with('/') && !target.contains("/../"));
            }
        }
    }
}
