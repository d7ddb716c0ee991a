//! Generates synthetic offers, workloads and throughput for the planner's benchmark.

use fastrand::Rng;

/// Offers and workloads. The cheaper node types are scarce.
pub fn sheets(random: &mut Rng, workloads: usize) -> [String; 2] {
    let mut offers = "name,gpu_model,gpus,node_hourly,max_nodes\n".to_owned();
    for (name, model, gpus, price, scarcity) in [
        ("a", "A100-40GB", 8, 22.0, Some(80)),
        ("b", "A100-80GB", 8, 27.0, Some(80)),
        ("c", "H100-80GB-SXM", 8, 55.0, None),
        ("d", "A100-80GB", 1, 3.7, Some(25)),
        ("e", "A30", 4, 5.2, Some(80)),
    ] {
        let most = scarcity.map(|scarcity| {
            (workloads / random.usize(scarcity / 2..scarcity * 2)).max(1).to_string()
        });
        offers += &format!(
            "{name},{model},{gpus},{:.4},{}\n",
            price * (0.8 + 0.4 * random.f64()),
            most.unwrap_or_default()
        );
    }
    let workload = |index| {
        let memory = 1.0 + 75.0 * random.f64().powi(4);
        let compute = 0.02 + 0.98 * random.f64().powi(4);
        let gpus_per_replica = if random.u8(..25) == 0 { 1 << random.u8(..4) } else { 0 };
        format!("w{index},{},{memory:.1},{compute:.2},{gpus_per_replica}\n", random.u8(1..7))
    };
    [
        offers,
        "name,replicas,gpu_memory_gib,compute,whole_gpus\n".to_owned()
            + &(0..workloads).map(workload).collect::<String>(),
    ]
}

/// Pods that also need CPU and RAM. Each `turn` has other nodes, and every second has requests that
/// are all unlike.
pub fn with_hosts(random: &mut Rng, workloads: usize, turn: usize) -> Vec<String> {
    let types = [
        ("eight,A100-80GB,8,94,1100", 27.4),
        ("one,A100-80GB,1,23,210", 3.7),
        ("large,H100-80GB-SXM,8,190,2000", 55.0),
        ("two,A100-80GB,2,47,160", 7.4),
        ("small,L4,1,7.9,29", 1.0),
        ("four,A100-40GB,4,47,320", 14.7),
    ];
    let mut offers = "name,gpu_model,gpus,vcpus,memory_gib,node_hourly,max_nodes\n".to_owned();
    for position in [[0, 1, 2], [0, 2, 5], [2, 3, 4]][turn % 3] {
        let (cells, price) = types[position];
        // The last set's cheapest nodes are scarce.
        let most = if position == 4 { (workloads / 8).to_string() } else { String::new() };
        offers += &format!("{cells},{:.4},{most}\n", price * (0.8 + 0.4 * random.f64()));
    }
    let workload = |index| {
        let memory = 1.0 + 75.0 * random.f64().powi(4);
        let compute = 0.02 + 0.98 * random.f64().powi(4);
        let [cpu, ram] = match turn % 2 {
            0 => [[1, 2, 3, 4, 6, 8, 12, 16], [4, 8, 12, 16, 24, 32, 48, 64]]
                .map(|all| f64::from(all[random.usize(..8)])),
            _ => [0.5 + 15.5 * random.f64().powi(2), 2.0 + 78.0 * random.f64().powi(2)],
        };
        let gpus_per_replica = if random.u8(..40) == 0 { 1 << random.u8(..3) } else { 0 };
        format!(
            "w{index},{},{memory:.1},{compute:.2},{gpus_per_replica},{cpu:.2},{ram:.1}\n",
            random.u8(1..7)
        )
    };
    let header = "name,replicas,gpu_memory_gib,compute,whole_gpus,cpu,memory_gib\n".to_owned();
    vec![offers, header + &(0..workloads).map(workload).collect::<String>()]
}

/// Services with a rate to serve. Throughput grows with a slice by a power of its own, as measured
/// curves do.
pub fn with_rates(random: &mut Rng, workloads: usize, turn: usize) -> Vec<String> {
    let offers = [
        "one,A100-80GB,1,3.5",
        "four,A100-80GB,4,13",
        "eight,A100-80GB,8,25",
        "one,A100-80GB,1,3.7\neight,A100-80GB,8,27.4",
    ];
    let gpus_at_most = [1.5, 5.0, 20.0][turn % 3];
    let mut rates = "name,rate\n".to_owned();
    let mut throughput = "workload,profile,rate\n".to_owned();
    for index in 0..workloads {
        let of_a_gpu = 200.0 + 4000.0 * random.f64();
        let power = 0.4 + 0.65 * random.f64();
        rates += &format!("w{index},{:.0}\n", of_a_gpu * (0.1 + gpus_at_most * random.f64()));
        for (profile, slices) in [
            ("1g.10gb", 1.0),
            ("2g.20gb", 2.0),
            ("3g.40gb", 3.3),
            ("4g.40gb", 4.0),
            ("7g.80gb", 7.0),
        ] {
            let rate = of_a_gpu * (slices / 7.0_f64).powf(power) * (0.92 + 0.16 * random.f64());
            throughput += &format!("w{index},{profile},{rate:.3}\n");
        }
    }
    vec![format!("name,gpu_model,gpus,node_hourly\n{}\n", offers[turn % 4]), rates, throughput]
}
