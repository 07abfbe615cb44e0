//! The resources that users write, with their defaults and validation. No I/O.

pub mod crds;
mod endpoint;
mod etcd_cluster;
mod external_cluster;
pub mod flags;
mod health;
mod id;
pub mod names;
mod pod_template;
mod publish;
mod quantity;
mod rules;
mod span;
mod status;
pub mod version;

pub use endpoint::{Endpoint, Host};
pub use etcd_cluster::*;
pub use external_cluster::*;
pub use health::HealthSpec;
pub use id::{ClusterId, MemberId};
pub use pod_template::PodTemplate;
pub use publish::*;
pub use quantity::Quantity;
pub use span::Span;
pub use status::*;
pub use version::{Release, Version};
