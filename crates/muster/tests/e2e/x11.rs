//! `--x11`, with a real X server and client.

use crate::site::Site;

#[test]
#[ignore = "needs Xvfb, xauth and xdpyinfo"]
fn tasks_reach_the_display_with_a_cookie_of_their_own() {
    let site = Site::new();
    assert!(site.complaint("srun --x11 true").contains("No DISPLAY"));
    site.expect(
        r#"secret=$(mcookie); xauth -f server add :0 . $secret
        Xvfb -displayfd 3 -auth server -screen 0 320x240x8 -nolisten tcp 3>number 2>/dev/null & trap "kill $!" EXIT
        eventually test -s number; export DISPLAY=:$(cat number); xauth add $DISPLAY . $secret
        srun --x11 -N2 xdpyinfo | grep -c "dimensions: *320x240"
        salloc -Q --x11 srun srun --overlap xdpyinfo | grep -c "dimensions: *320x240"
        srun --x11 xauth -i list | fails grep $secret
        srun --x11 env XAUTHORITY=/dev/null sh -c 'xdpyinfo 2>/dev/null || echo refused'"#,
        &["2", "1", "refused"],
    );
}
