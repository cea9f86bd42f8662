"""What two users and an administrator do in the portal. The cases run in order, and later ones use earlier ones' jobs."""

import sys
import time
from dataclasses import dataclass

import lab
from browser import Browser, call

URL = "https://login:8443"
MARKUP = "<img src=x onerror=document.title=1>"


@dataclass
class People:
    a: Browser
    b: Browser
    admin: Browser


def link(user: str) -> str:
    return lab.run("muster portal link", user)


def submit(options: str, user: str = "usera") -> str:
    return lab.run(f"sbatch --parsable {options}", user)


def sign_in_by_provider(browser: Browser, name: str) -> None:
    browser.press("Sign in with your organisation")
    browser.fill(login=name, password="any")
    browser.press("Sign-in")
    browser.press("Continue")


def people_sign_in(people: People) -> None:
    people.a.go(f"{URL}/#jobs")
    people.a.see("muster portal link")
    people.a.audit("sign-in")
    assert people.a.status("api/live/jobs") == people.a.status("api/files") == 401
    sign_in_by_provider(people.a, "usera@example.org")
    people.a.see("usera", "No job matches", "ended in the last 5 min")

    people.b.go(URL)
    sign_in_by_provider(people.b, "root@example.org")
    people.b.see("root cannot use the portal")
    once = link("userb")
    people.b.go(once)
    people.b.see("userb", "node8")
    people.admin.go(once)
    people.admin.see("that link has been used")
    people.admin.go(link("userc"))
    people.admin.see("Manage")
    assert "Manage" not in people.b.text()
    assert lab.run("ps -o user= -p $(pgrep -f 'portal fron[t]')") == "nobody"


def a_script_is_written_kept_and_submitted_as_its_user(people: People) -> None:
    browser = people.a
    browser.press("New job")
    browser.see("No findings")
    script = f"#!/bin/bash\nprintf '\\e[31m%s\\e[0m\\n' \"$USER $FROM_PROFILE $SLURM_RESTART_COUNT {MARKUP}\"\nsleep 600\n"
    browser.fill(script=script, time="7")
    browser.see("for 00:07:00")
    browser.press("Files")
    browser.post("/back")
    browser.reload()
    browser.see("for 00:07:00")
    assert browser.evaluate("document.querySelector('textarea').value") == script
    browser.audit("new")
    browser.press("Submit", times=2)
    browser.see(f"usera profile  {MARKUP}\n")
    assert "[31m" not in browser.text() and browser.evaluate("document.images.length") == 0
    job = lab.run("squeue -h -u usera -o %i")
    assert job.isdigit(), f"a double click made {job}"

    browser.confirm(f"Requeue job {job}", "will be lost")
    browser.see(f"usera profile 1 {MARKUP}", "Attempts")
    assert "profile  <" not in browser.text(), "two attempts' logs were spliced"
    browser.audit("job")
    browser.confirm(f"Cancel job {job}", "will be lost")
    browser.see("Cancelled")
    browser.press("Edit and resubmit")
    browser.see("for 00:07:00")


def a_long_log_says_what_is_left_out(people: People) -> None:
    job = submit("-W -J '=1+1' --wrap 'seq 200000'")
    people.a.go(f"{URL}/#job/{job}")
    people.a.see("Not shown: the first", "200000")
    people.a.press("Start")
    people.a.see("Not shown: the last", "\n2\n3\n")


def an_array_is_one_row_and_its_actions_touch_what_they_say(people: People) -> None:
    browser = people.a
    work = "case $SLURM_ARRAY_TASK_ID in 3|7|11) cat input.csv ;; 2[1-4]) sleep 600 ;; esac"
    job = submit(f"-J sweep -a 1-60%4 --wrap '{work}'")
    browser.press("Jobs")
    browser.see("60 tasks", "4 running", "36 waiting", "3 failed")
    assert browser.text().count("sweep") == 1
    browser.press(job)
    browser.see("3 tasks, such as", "did not find input.csv")
    browser.audit("array")
    browser.confirm("Cancel the waiting tasks", "36 tasks")
    browser.see("36 cancelled")
    assert lab.run(f"squeue -h -j {job} -t R | wc -l") == "4"
    browser.confirm("Run the failed tasks again", "39 tasks")
    browser.see("Submitted job", "36 completed", "3 failed")
    lab.run(f"scancel {job}")


def users_see_and_touch_only_their_own(people: People) -> None:
    job = submit("-J secret-plan -H --wrap true")
    own = submit("-J mine -H --wrap true", "userb")
    lab.run("umask 077; echo hidden >private.txt", "usera")
    people.b.press("Jobs")
    people.b.see("mine", "secret-plan")
    assert people.b.status(f"api/jobs/{job}/cancel", "POST") == people.b.status(f"api/jobs/{job}/script") == 403
    assert people.b.status("api/files/content?path=/home/usera/private.txt") == 400
    assert people.b.status("api/nodes/node1/resume", "POST") == 403

    lab.helper("configure 'private = [\"jobs\", \"usage\"]'; on head scontrol reconfigure")
    people.b.see_no("secret-plan")
    for path in ["live/jobs", f"live/jobs/{job}", "live/timeline", "history/1", "usage", "jobs", f"jobs/{job}/details"]:
        answer = people.b.evaluate(f"fetch('api/{path}').then(answer => answer.text())")
        assert "usera" not in answer and "secret-plan" not in answer, f"{path}: {answer}"
    people.admin.press("Jobs")
    people.admin.see("mine", "secret-plan")
    lab.run(f"scancel {job} {own}")


def files_are_browsed_viewed_and_uploaded(people: People) -> None:
    browser = people.a
    lab.run(f"mkdir -p 'a #folder' && echo '{MARKUP}' >'a #folder/page.html'", "usera")
    lab.run("head -c 5000000 /dev/urandom >/tmp/data.bin")
    browser.press("Files")
    browser.press("a #folder/")
    browser.see("page.html")
    browser.type_in("[name=upload]", "/tmp/data.bin")
    browser.see("Uploaded 1 file", "4.77 MB")
    assert lab.run("cd '/home/usera/a #folder'; cmp data.bin /tmp/data.bin; stat -c %U data.bin") == "usera"
    browser.audit("files")
    browser.type_in("[name=upload]", "/tmp/data.bin")
    browser.see("What is now in data.bin will be lost")
    browser.press("Go back")
    browser.press("page.html")
    browser.see(MARKUP)
    kind = "answer => answer.headers.get('content-type')"
    assert browser.evaluate(f"fetch('api/files/content?path=a %23folder/page.html').then({kind})") == "application/octet-stream"


def a_notebook_runs_a_cell_on_a_node_and_no_one_else_reaches_it(people: People) -> None:
    browser = people.a
    lab.run("scontrol update PartitionName=compute State=DOWN")
    browser.press("Apps")
    browser.see("VS Code")
    browser.audit("apps")
    browser.press("Start JupyterLab")
    browser.see("It opens here by itself")
    lab.run("scontrol update PartitionName=compute State=UP")
    browser.click(browser.find(".jp-LauncherCard[data-category=Notebook]"))
    browser.see("| Idle")
    node = lab.run("squeue -h -n jupyter -o %N")
    browser.type_in(".jp-Notebook .cm-content", "import os; os.environ['USER'] + ' on ' + os.uname()[1]\ue008\ue007")
    browser.see(f"usera on {node}")
    browser.photograph("notebook")

    assert "muster" not in browser.evaluate("document.cookie")
    job = lab.run("squeue -h -n jupyter -o %i")
    cancel = f"fetch('{URL}/api/jobs/{job}/cancel', {{ method: 'POST', mode: 'no-cors', credentials: 'include' }})"
    browser.evaluate(f"{cancel}.then(() => null, () => null)")
    assert browser.status(f"{URL}/api/live/me") == 0
    assert lab.run(f"squeue -h -j {job} -o %T") == "RUNNING"
    # The one port is where a kernel takes its forked children's output. It gives nothing, and needs a key.
    assert lab.run("ss -Hltnp | grep -o -e jupyter -e python", host=node) == "python"
    assert "denied" in lab.run("ls /tmp/muster-app-*/ 2>&1 || true", "userb", node)

    address = browser.evaluate("location.href")
    people.admin.go(address)
    people.admin.see("Open your apps from the portal")
    people.b.press("Apps")
    people.b.press("Start VS Code")
    people.b.find(".monaco-workbench .explorer-folders-view")
    people.b.photograph("code")
    people.b.go(address)
    people.b.see("not the address of an app of yours")
    people.b.go(f"{URL}/#apps")
    people.b.press("Stop")
    people.b.see("will be lost")
    people.b.click(people.b.find("button.danger"))
    people.b.see("None is running")


def pages_and_apps_outlive_a_restart_of_the_server(people: People) -> None:
    people.b.press("Jobs")
    people.b.see("mine")
    lab.helper("kill_daemon head server")
    people.b.see("server is not answering")
    people.admin.go(f"{URL}/#jobs")
    people.admin.see("server is not answering")
    people.a.type_in(".jp-Notebook .jp-mod-active .cm-content", "6 * 7 * 1001\ue008\ue007")
    people.a.see("42042")
    lab.helper("start_daemon head server")
    submit("-J afterwards -H --wrap true", "userb")
    for browser in [people.b, people.admin]:
        browser.see("afterwards")
        browser.see_no("not answering")


def ending_a_session_ends_its_apps_connections(people: People) -> None:
    lab.run("muster portal sign-out", "usera")
    lab.eventually("the app is shut", lambda: people.a.status(people.a.evaluate("location.href")) == 403)
    people.a.go(URL)
    people.a.see("Sign in")
    lab.run("scancel -n jupyter")
    people.b.press("userb")
    people.b.see("This one")
    people.b.audit("sessions")
    people.b.press("Sign out")
    people.b.see("Your session has ended")


def an_administrator_decides_once_for_each_row(people: People) -> None:
    browser = people.admin
    lab.helper("configure 'approval_above = \"3:00:00\"'; on head scontrol reconfigure")
    third, second, first = (submit("-t 3:30:00 -J long --wrap 'sleep 600'") for _ in range(3))
    lab.run("scontrol update NodeName=node[7-8] State=DRAIN Reason='new memory'")
    browser.press("Manage")
    browser.see(first, "new memory")
    browser.audit("manage")
    browser.press(f"Approve job {first}", times=2)
    browser.see("Their last 30 days")
    browser.press(f"Approve job {first}", times=2)
    browser.see(f"Approved job {first}")
    browser.press(f"Refuse job {second}")
    browser.fill(reason="please checkpoint")
    browser.press(f"Refuse job {second}")
    browser.see(f"Refused job {second}")
    lab.prints(f"{third} PENDING\n{first} RUNNING", "squeue -h -n long -S i -o '%i %T'")
    browser.press("Resume node7", times=2)
    browser.press("Resume node7", times=2)
    browser.see("Resumed node7")
    assert lab.run("sinfo -hR -o %N") == "node8"
    browser.press("node8")
    browser.see("Drained", "so far")
    browser.audit("node")
    browser.go(f"{URL}/#job/{second}")
    browser.see("Refused: please checkpoint")


def an_administrator_manages_accounts_and_reservations(people: People) -> None:
    browser = people.admin
    browser.go(f"{URL}/#accounts")
    browser.press("Add an account")
    browser.fill(name="optics")
    browser.press("Add an account")
    browser.see("Added optics")
    browser.press("Add a user")
    browser.fill(name="userb", account="optics")
    browser.press("Add a user")
    browser.see("Added userb")
    limits = "sacctmgr -nP show assoc account=optics user= format=GrpTRESMins,MaxJobs | head -1"
    for values, wanted in [({"GrpTRESMins": "cpu=600", "MaxJobs": "3"}, "cpu=600|3"), ({"MaxJobs": "\ue003"}, "cpu=600|")]:
        browser.press("Change the limits of account optics")
        browser.fill(**values)
        browser.press("Change the limits of account optics")
        lab.prints(wanted, limits)
        browser.see("Budget, in minutes: cpu=600")
    browser.audit("accounts")
    browser.confirm("Remove userb in optics", "no longer be able")
    browser.see("Removed userb")

    browser.press("Reservations")
    browser.press("Make a reservation")
    browser.fill(name="class", Nodes="node[5-6]", Users="usera")
    browser.audit("reservation")
    browser.press("Make a reservation")
    browser.see("Made reservation class")
    browser.press("Change reservation class")
    browser.fill(Nodes="node6")
    browser.press("Change reservation class")
    lab.prints("Nodes=node6", "scontrol show reservation class | grep -o 'Nodes=[^ ]*'")
    browser.confirm("Delete reservation class", "will be free")
    browser.see("There is no reservation")


def usage_is_the_commands_and_its_csv_is_text(people: People) -> None:
    browser = people.admin
    lab.run("scancel -n long; scancel -n afterwards")
    lab.prints("", "squeue -h")
    browser.press("Usage")
    browser.see("By job name", "sweep", "optics")
    browser.audit("usage")
    shown = browser.evaluate("fetch('api/usage?user=usera').then(answer => answer.json())")["total"]
    assert f'"runs": {shown["runs"]},' in lab.run("muster report --json --user usera") and shown["runs"] > 60
    assert "\n'=1+1," in browser.evaluate("fetch('api/usage/names.csv').then(answer => answer.text())")


def the_cluster_is_shown_as_it_is(people: People) -> None:
    browser = people.admin
    for name, options in [("climate", "-N3 --exclusive -t120"), ("train", "-c12 -t180"), ("mesh", "-c8 -t45"), ("plasma", "-N6 --exclusive -t180")]:
        submit(f"-J {name} {options} --wrap 'sleep 600'")
    far = submit("-J later --begin=now+9days -t60 --wrap true", "userb")
    browser.press("Cluster")
    browser.see("plasma", f"{far} later", "1 drained")
    browser.audit("cluster")
    browser.press("Jobs")
    browser.press("Name")
    browser.see("plasma")
    browser.audit("jobs")
    submit("-J aaa -H --wrap true")
    browser.see("aaa")
    assert browser.evaluate("[document.activeElement.innerText, location.hash]") == ["Name", "#jobs?sort=name&up=true"]
    browser.press("Cluster")
    lab.helper("kill_daemon node7 agent")
    browser.see("1 not responding")


CASES = [
    people_sign_in,
    a_script_is_written_kept_and_submitted_as_its_user,
    a_long_log_says_what_is_left_out,
    an_array_is_one_row_and_its_actions_touch_what_they_say,
    users_see_and_touch_only_their_own,
    files_are_browsed_viewed_and_uploaded,
    a_notebook_runs_a_cell_on_a_node_and_no_one_else_reaches_it,
    pages_and_apps_outlive_a_restart_of_the_server,
    ending_a_session_ends_its_apps_connections,
    an_administrator_decides_once_for_each_row,
    an_administrator_manages_accounts_and_reservations,
    usage_is_the_commands_and_its_csv_is_text,
    the_cluster_is_shown_as_it_is,
]


def main() -> None:
    assert call("GET", "/status")["ready"]
    people = People(Browser(), Browser(), Browser())
    # The first signs everyone in, so it always runs.
    chosen = [case for case in CASES if case is CASES[0] or any(word in case.__name__ for word in sys.argv[2:] or [""])]
    for case in chosen:
        began = time.monotonic()
        case(people)
        print(f"ok   {case.__name__.replace('_', ' ')} ({time.monotonic() - began:.0f} s)", flush=True)
    for browser in [people.a, people.b, people.admin]:
        browser.quit()


main()
