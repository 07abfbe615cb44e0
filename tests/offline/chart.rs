use crate::render_chart;

#[test]
fn renders_the_same_every_time_and_keeps_its_crds() {
    let rendered = render_chart("").unwrap();
    assert_eq!(rendered, render_chart("").unwrap());
    assert_eq!(rendered.matches("helm.sh/resource-policy: keep").count(), quorate::api::crds::all().len());
}

#[test]
fn watched_namespaces_need_no_cluster_role_however_they_are_typed() {
    let listed = render_chart("--set watchNamespaces={a,b}").unwrap();
    assert!(!listed.contains("kind: ClusterRole") && listed.contains("--watch-namespaces=a,b"));
    assert_eq!(render_chart(r"--set watchNamespaces=a\,b\,a").unwrap(), listed);
}

#[test]
fn bad_values_are_refused_by_name() {
    for (value, named) in
        [("replicas=3", "replicas"), ("etcdImage=etcd:v3.6.1", "etcdImage"), ("log.level=loud", "level")]
    {
        assert!(render_chart(&format!("--set {value}")).unwrap_err().contains(named), "{value}");
    }
}

#[test]
fn the_chart_and_the_program_have_one_version() {
    assert!(render_chart("").unwrap().contains(concat!("\"quorate:", env!("CARGO_PKG_VERSION"), "\"")));
}
