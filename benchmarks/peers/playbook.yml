# The job for Ansible, written for speed: no fact gathering and no loops.
- hosts: all
  become: true
  gather_facts: false
  vars:
    stage: "{{ lookup('env', 'STAGE') }}"
  tasks:
    - name: Refuse another GPU
      ansible.builtin.shell: cat /sys/class/kfd/kfd/topology/nodes/*/properties
      register: topology
      changed_when: false
      failed_when: "'gfx_target_version 100301' not in topology.stdout"
    - name: Set the module option
      ansible.builtin.copy: {content: "options amdgpu noretry=0\n", dest: /etc/modprobe.d/peer.conf, mode: "644"}
      notify: Rebuild
    - name: Make the runtime's prefix
      ansible.builtin.file: {path: /opt/peer/lib, state: directory, mode: "755"}
    - name: Ship the runtime
      ansible.builtin.copy: {src: "{{ lookup('env', 'RUNTIME') }}", dest: /opt/peer/lib/libhsa-runtime64.so.1, mode: "644"}
    - name: Switch to it
      ansible.builtin.file: {src: /opt/peer, path: /opt/peer-active, state: link}
    - name: Set the variable for shells
      ansible.builtin.copy: {content: "export PEER={{ stage }}\n", dest: /etc/profile.d/peer.sh, mode: "644"}
    - name: Set it for PAM
      ansible.builtin.lineinfile: {path: /etc/environment, regexp: ^PEER=, line: "PEER={{ stage }}"}
    - name: Let the user open the GPU
      ansible.builtin.user: {name: admin, groups: [render, video], append: true}
    - name: Look at the live value
      ansible.builtin.slurp: {src: /sys/module/amdgpu/parameters/noretry}
  handlers:
    - name: Rebuild
      ansible.builtin.command: update-initramfs -u -k all
