//! The container in which a script or a step's tasks run.

use bstr::BString;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

pub const USUAL_IMAGE_CACHE_GB: u32 = 50;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Container {
    /// None uses the one that an earlier step has left under `name`.
    pub image: Option<Image>,
    /// Its files are kept on each node, under this name, until the job ends.
    pub name: Option<String>,
    pub mounts: Vec<Mount>,
    pub work_dir: Option<BString>,
    /// The variables for which the job's value wins over the image's.
    pub kept_variables: Vec<String>,
    pub mounts_home: bool,
    pub remaps_root: bool,
    /// None is writable if it has a name or is to be saved.
    pub writable: Option<bool>,
    pub runs_entrypoint: bool,
    /// Where its files go, as a squashfs image, once the tasks have ended.
    pub save_to: Option<BString>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Image {
    /// Such as `nvcr.io/nvidia/pytorch:24.01-py3`.
    Registry(String),
    /// A squashfs or SIF file, or a directory.
    Path(BString),
    /// A directory with an OCI `config.json`.
    Bundle(BString),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Mount {
    pub source: BString,
    pub target: BString,
    pub is_read_only: bool,
}

impl Container {
    pub fn is_writable(&self) -> bool {
        self.writable.unwrap_or(self.name.is_some() || self.save_to.is_some())
    }

    /// What a listing calls it.
    pub fn title(&self) -> String {
        match &self.image {
            Some(Image::Registry(name)) => name.clone(),
            Some(Image::Path(path) | Image::Bundle(path)) => path.to_string(),
            None => self.name.clone().unwrap_or_default(),
        }
    }
}
