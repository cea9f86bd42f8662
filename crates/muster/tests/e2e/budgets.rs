//! Budgets, as their users see them.

use crate::site::Site;

#[test]
fn sbatch_why_and_budget_give_the_same_figures_through_a_crash() {
    let site = Site::new();
    site.expect(
        r#"sacctmgr -Qi add account lab GrpTRESMins=cpu=600; sacctmgr -Qi add user $(id -un) Account=lab
        sbatch -Q -A lab -n2 -t 4:00:00 --wrap "$until_go"
        sbatch -A lab -t 3:00:00 --wrap true 2>&1 | grep -o 'needs 3.0 CPU-hours.* 2.0 available'"#,
        &["needs 3.0 CPU-hours, and the budget of account lab has 2.0 available"],
    );
    site.crash();
    site.expect(
        "muster up; muster why 2 | grep -o 'has 2.0 available'; muster budget | awk 'NR > 1 { print $4, $5, $6, $7 }'
        touch go; finish 2; record 2 State",
        &["has 2.0 available", "10.0 0.0 8.0 2.0", "COMPLETED"],
    );
}
