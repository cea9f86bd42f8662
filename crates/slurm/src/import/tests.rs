use std::path::PathBuf;

use muster_model::{Gpus, Hardware};

use super::*;

fn lost(import: &Import) -> Vec<&str> {
    let is_given = |setting: &&str| !setting.ends_with("(none)") && !setting.starts_with("cgroup.conf");
    import
        .losses
        .iter()
        .map(|loss| loss.setting.as_str())
        .filter(is_given)
        .collect()
}

fn import(files: &[(&str, &str)]) -> Parsed<Import> {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in files.iter() {
        std::fs::write(dir.path().join(name), text).unwrap();
    }
    read(&dir.path().join("slurm.conf"))
}

#[test]
fn follows_defaults_sets_and_includes_and_says_what_is_left() {
    let main = "ClusterName=Site\r\nSlurmUser=slurm\r\nPreemptMode=GANG # why\r\ninclude nodes.conf\r\n\
            NodeSet=fast Feature=ib\r\nPartitionName=p Nodes=fast \\\r\n  MaxTime=1-0 Default=YES\r\n";
    let nodes = "NodeName=DEFAULT CPUs=8 RealMemory=1000\n\
            NodeName=a[1-2] Features=ib Gres=gpu:2,nvme:1k Weight=5\n\
            NodeName=b CPUs=4\n\
            ";
    let import = import(&[
        ("slurm.conf", main),
        ("nodes.conf", nodes),
        ("gres.conf", "NodeName=a2 Name=gpu File=/dev/g[0-1] Cores=0-3"),
        ("cgroup.conf", "ConstrainCores=yes"),
    ])
    .unwrap();
    let expected = r#"
            name = "site"
            max_array_size = 1001
            enforce = ["cpus"]
            hide_gpu_types = true
            usage.budgets_fade = true
            priority.weights = {}
            node = [
                { names = "a1", LIKE_A },
                { names = "a2", LIKE_A, gpu_files = ["/dev/g0", "/dev/g1"] },
                { names = "b", tmp_disk_mb = 0, cpus = 4, memory_mb = 1000 },
            ]
            partition = [{ name = "p", nodes = "a[1-2]", max_time = "24:00:00", default = true }]"#;
    let like_a = "tmp_disk_mb = 0, cpus = 8, memory_mb = 1000, features = ['ib'], gpus = ['2'], resources.nvme = 1024, weight = 5";
    assert_eq!(
        import.config,
        Config::parse(&expected.replace("LIKE_A", like_a)).unwrap()
    );
    assert_eq!(lost(&import), ["PreemptMode=GANG", "Cores=0-3"]);
    assert_eq!(Vec::from_iter(import.not_needed), ["SlurmUser"]);
}

#[test]
fn a_node_keeps_its_count_of_cpus_and_each_type_of_gpu_its_files() {
    let main = "NodeName=cores CPUs=32 Sockets=2 CoresPerSocket=16 ThreadsPerCore=2\n\
            NodeName=sockets CPUs=2 Sockets=2 CoresPerSocket=16 ThreadsPerCore=2\n\
            NodeName=boards Boards=2 SocketsPerBoard=2 CoresPerSocket=3\n\
            NodeName=gpus CPUs=4 Gres=gpu:v100:1,gpu:a100:2\n";
    let gres = "Name=gpu Type=A100 File=/dev/nvidia[0,10]\nName=gpu Type=v100 File=/dev/nvidia9\n";
    let import = import(&[("slurm.conf", main), ("gres.conf", gres)]).unwrap();
    let nodes = &import.config.nodes;
    assert_eq!(
        Vec::from_iter(nodes.iter().map(|node| node.hardware(Hardware::default()).cpus())),
        [32, 2, 12, 4]
    );
    assert_eq!(
        Vec::from_iter(nodes[3].gpus.iter().map(Gpus::to_string)),
        ["a100:1", "v100:1", "a100:1"]
    );
    assert_eq!(
        nodes[3].gpu_files,
        ["/dev/nvidia0", "/dev/nvidia9", "/dev/nvidia10"].map(PathBuf::from)
    );
    assert_eq!(
        lost(&import),
        ["ThreadsPerCore=2", "ThreadsPerCore=2", "CoresPerSocket=16"]
    );
}

#[test]
fn a_mistake_has_its_line() {
    let message = import(&[("slurm.conf", "\nPartitionName=p MaxTime=1h\n")])
        .err()
        .unwrap();
    assert!(
        message.starts_with("line 2 of") && message.contains("MaxTime=1h"),
        "{message}"
    );
    assert!(import(&[("slurm.conf", "Include slurm.conf")]).is_err());
}

#[test]
fn a_file_that_cannot_be_what_was_meant_is_no_empty_cluster() {
    for (text, cause) in [
        ("", "has no settings"),
        ("# only this\n", "has no settings"),
        ("# a comment\rNodeName=a\r", "carriage return"),
        ("N\0o\0d\0e\0", "UTF-8"),
        ("NodeName=a Features=\u{201c}x\u{201d}", "curly quote"),
    ] {
        let message = import(&[("slurm.conf", text)]).err().unwrap();
        assert!(message.contains(cause), "{text:?}: {message}");
    }
}

#[test]
fn switches_and_the_terms_of_preemption_are_carried_over() {
    let main = "TopologyPlugin=topology/tree\nSchedulerParameters=max_switch_wait=9\nPreemptMode=SUSPEND,GANG\n\
        PreemptExemptTime=1:30\nNodeName=n[1-2] CPUs=1\n";
    let tree = "SwitchName=a Nodes=n[1-3] LinkSpeed=9\nSwitchName=b Nodes=gone\nSwitchName=top Switches=a,b";
    let import = import(&[("slurm.conf", main), ("topology.conf", tree)]).unwrap();
    let config = Config::parse(&import.config.to_toml().unwrap()).unwrap();
    let shown = crate::topology::show(&config.switches, &["top".into()]).unwrap();
    assert_eq!(shown, "SwitchName=top Level=1 LinkSpeed=1 Nodes=n[1-2] Switches=a,b\n");
    assert_eq!(
        (config.max_switch_wait_seconds, config.preempt_exempt_seconds),
        (Some(9), Some(90))
    );
    assert_eq!(config.preempted_jobs, muster_model::Preemption::Suspend);
}

#[test]
fn a_sites_rules_are_carried_over() {
    let main = "PartitionName=p Nodes= AllowAccounts=A DenyAccounts=b MaxTime = 5 DefaultTime=9 Hidden=yes#why\n\
        PartitionName=q Nodes=n MaxCPUsPerNode=4 OverTimeLimit=2 RootOnly=YES TRESBillingWeights=CPU=2,BB/x=1\n\
        NodeName=n CPUs=4 RealMemory=900 MemSpecLimit=100 Gres=gpu:a:1,shard:8\n\
        OverTimeLimit=1\nPrivateData=jobs,cloud,nodes\nPriorityFlags=MAX_TRES\nPriorityDecayHalfLife=0\n\
        PriorityUsageResetPeriod= yearly\nAccountingStorageTRES=gres/gpu:a\nLaunchParameters=use_interactive_step\n";
    let import = import(&[("slurm.conf", main)]).unwrap();
    let expected = r#"
        max_array_size = 1001
        private = ["jobs"]
        salloc_on_node = true
        usage = { reset = "yearly", billing = "max" }
        priority = { weights = {}, half_life = "0" }
        node = [{ names = "n", tmp_disk_mb = 0, cpus = 4, memory_mb = 900, reserved_memory_mb = 100, gpus = ["a:1"], resources.shard = 8 }]
        [[partition]]
        name = "p"
        nodes = ""
        allow_accounts = ["a"]
        max_time = "5"
        default_time = "5"
        hidden = true
        over_time_minutes = 1
        [[partition]]
        name = "q"
        nodes = "n"
        over_time_minutes = 2
        allow_groups = ["root"]
        billing.cpu = 2"#;
    assert_eq!(import.config, Config::parse(expected).unwrap());
    assert_eq!(import.config.enforce, Enforced::ALL);
    assert_eq!(
        lost(&import),
        ["PrivateData=nodes", "TRESBillingWeights=BB/x=1", "RootOnly=YES"]
    );
}

#[test]
fn losses_come_worst_first_with_their_places_and_without_passwords() {
    let main = "TopologyPlugin=topology/tree\nAccountingStoragePass=secret\nWaittime=0\nNovelty=1\n\
        NodeName=DEFAULT CPUs=1 Gres=mps:9\nNodeName=n1\nNodeName=n2\n\
        PartitionName=DEFAULT ExclusiveUser=YES\nPartitionName=a Nodes=n1\nPartitionName=b Nodes=n2\n";
    let report = report(&import(&[("slurm.conf", main)]).unwrap().losses);
    let expected = [
        "ExclusiveUser=YES in partition a,b: different",
        "Gres=mps:9 on node n[1-2]: GPUs are shared only",
        "SelectType=(none)",
        "Novelty=1",
        "topology.conf",
    ];
    assert!(
        expected.map(|text| report.find(text).expect(text)).is_sorted(),
        "{report}"
    );
    assert!(!report.contains("secret") && !report.contains("Waittime"), "{report}");
}
