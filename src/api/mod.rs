//! The resources that users write, with their defaults and validation. No I/O.

mod backup;
pub mod crds;
mod endpoint;
mod etcd_cluster;
mod external_cluster;
pub mod flags;
mod health;
mod id;
mod location;
pub mod names;
mod pod_template;
mod publish;
mod quantity;
mod restore;
mod rules;
mod span;
mod status;
pub mod version;
pub mod work;

pub use backup::*;
pub use endpoint::{Endpoint, Host};
pub use etcd_cluster::*;
pub use external_cluster::*;
pub use health::HealthSpec;
pub use id::{ClusterId, MemberId};
pub use location::*;
pub use pod_template::PodTemplate;
pub use publish::*;
pub use quantity::Quantity;
pub use restore::*;
pub use span::Span;
pub use status::*;
pub use version::{Release, Version};
