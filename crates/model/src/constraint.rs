//! Conditions on the features of a job's nodes.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Constraint {
    /// As the user wrote it.
    pub text: String,
    /// Every node passes all of these.
    pub every: Vec<FeatureTest>,
    /// If there are any, all the nodes pass the same one.
    pub alike: Vec<FeatureTest>,
    /// At least so many nodes pass each of these.
    pub counted: Vec<(FeatureTest, u32)>,
}

/// Alternatives, each a list of features that a node must all have.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FeatureTest(pub Vec<Vec<String>>);

impl FeatureTest {
    pub fn passes(&self, features: &[String]) -> bool {
        self.0
            .iter()
            .any(|wanted| wanted.iter().all(|feature| features.contains(feature)))
    }
}

impl Constraint {
    pub fn features(&self) -> impl Iterator<Item = &String> {
        let counted = self.counted.iter().map(|(test, _)| test);
        self.every
            .iter()
            .chain(&self.alike)
            .chain(counted)
            .flat_map(|test| test.0.iter().flatten())
    }
}
