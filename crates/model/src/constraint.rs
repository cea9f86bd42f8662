//! Conditions on the features of a job's nodes.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Constraint {
    /// The constraint, as the user wrote it.
    pub text: String,
    /// Every node passes all of these.
    pub every: Vec<FeatureTest>,
    /// Alternatives, of which all the nodes must pass the same one.
    pub alike: Vec<FeatureTest>,
    /// Tests, each with the number of nodes that must pass it.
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
