source: yes_no
